"""Gets a copy of a station's model, piece by piece."""

import msgspec

from nirmill_agent.model.runtime import MAX_MODEL_BYTES, model_id
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.rollout.fleet import Fleet, NoAnswerError
from nirmill_agent.protocol.push import MAX_FETCH_BYTES, Piece
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.problems import Problem

_PIECE_S = 15.0
_SMALLEST_PIECE = 4 << 10


def fetch_model(fleet: Fleet, address: Address, wanted: str) -> bytes:
    """Get a copy of a station's model, piece by piece. ``wanted`` is its id."""
    content, length = bytearray(), fleet.fitting(MAX_FETCH_BYTES)
    while len(content) < MAX_MODEL_BYTES:
        try:
            reply = fleet.ask(
                address, "fetch", _PIECE_S, model=wanted, offset=len(content), length=length
            )
        except NoAnswerError:
            # A broker drops a reply that is too large for it, and tells only the station.
            if length <= _SMALLEST_PIECE:
                raise
            length //= 8
            continue
        if not reply["ok"]:
            raise NirmillError(Problem.within(reply))
        piece = msgspec.convert(reply["data"], Piece)
        content += piece["data"]
        if len(content) >= piece["size"] or not piece["data"]:
            break
    if model_id(bytes(content)) != wanted:
        raise NirmillError(
            "wrong_model_came", "the file that came is not model {wanted}", wanted=wanted
        )
    return bytes(content)
