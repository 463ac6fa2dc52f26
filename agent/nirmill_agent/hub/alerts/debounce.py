"""Turns faults that come and go into one message at the start and one at the end."""

from collections.abc import Mapping

from msgspec import Struct


class Episode(Struct):
    """A fault from its first sight until it has stayed away. Times are Unix times."""

    text: str
    due: float
    has_lasted: bool = False
    told: bool = False
    gone_since: float | None = None


def follow(
    episodes: dict[str, Episode],
    present: Mapping[str, tuple[str, float]],
    now: float,
    clear_s: float,
) -> tuple[list[str], list[str]]:
    """Update ``episodes``; return the keys of those whose start, and whose end, is to be told.

    ``present`` gives each fault's text, and how long it must last. One that has lasted is told
    even if it has ended since. The caller marks an episode as told, or deletes it.
    """
    for key, (text, delay_s) in present.items():
        episode = episodes.setdefault(key, Episode(text, now + delay_s))
        episode.gone_since = None
        episode.text = episode.text if episode.told else text
        episode.has_lasted |= now >= episode.due
    started, ended = [], []
    for key, episode in list(episodes.items()):
        if key not in present and episode.gone_since is None:
            episode.gone_since = now
        if episode.has_lasted and not episode.told:
            started.append(key)
        elif episode.gone_since is not None and now - episode.gone_since >= clear_s:
            if episode.told:
                ended.append(key)
            else:
                del episodes[key]
    return started, ended
