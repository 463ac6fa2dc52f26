"""One model file for several instruments: its errors, guards, intervals and size.

Run as: python -m tests.benchmarks.fleet DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from scipy.signal import savgol_filter
from sklearn.cross_decomposition import PLSRegression

import nirmill
from nirmill_drivers.formats import join
from tests.benchmarks.real_data import show
from tests.support.models import THIS_YEAR, lab, with_columns

DRAWS = 3
TARGETS = {"units": ["protein"], "corn": ["moisture", "oil", "protein", "starch"]}


def read(data, name, part):
    """Return each instrument's scans, with the samples in one order."""
    folders = ["units"] if name == "units" else ["corn_m5", "corn_mp5", "corn_mp6"]
    scans = nirmill.read([data / folder / f"{part}.csv" for folder in folders])
    serials = np.array(scans.columns["instrument"])
    return {it: scans.take(serials == it) for it in dict.fromkeys(serials.tolist())}


def snv(spectra):
    return (spectra - spectra.mean(axis=1, keepdims=True)) / spectra.std(axis=1, keepdims=True)


def recipes():
    yield from (lambda it: it, snv)
    for order in (1, 2):
        for window in (7, 15, 25):

            def derived(it, order=order, window=window):
                return savgol_filter(it, window, 2, order)

            yield from (derived, lambda it, d=derived: d(snv(it)), lambda it, d=derived: snv(d(it)))


def tuned_pls(scans, target):
    """The best of 20 recipes and up to 20 components, by ten folds."""

    def path(spectra, values, others):
        pls = PLSRegression(20, scale=False).fit(spectra, values)
        return values.mean() + np.cumsum(pls.transform(others) * pls.y_loadings_, axis=1)

    values, tried = lab(scans, target), []
    folds = np.random.default_rng(0).permutation(len(values)) % 10
    for recipe in recipes():
        spectra, squares = recipe(scans.values), 0
        for held in (folds == fold for fold in range(10)):
            errors = path(spectra[~held], values[~held], spectra[held]) - values[held, None]
            squares += np.sum(errors**2, axis=0)
        tried.append((squares.min(), squares.argmin(), recipe))
    _, best, recipe = min(tried, key=lambda it: it[0])
    return lambda other: path(recipe(scans.values), values, recipe(other.values))[:, best]


def score(model, scans, targets):
    """Return each target's RMSEP, the share `ok`, and each target's share of those inside."""
    found = model.predict(scans)
    truth = np.column_stack([lab(scans, it) for it in targets])
    low, high = (found[[f"{it}_{end}" for it in targets]].to_numpy() for end in ("low", "high"))
    ok = (found.status == "ok").to_numpy()
    errors = np.sqrt(np.mean((found[targets].to_numpy() - truth) ** 2, axis=0))
    return errors, ok.mean(), ((low < truth) & (truth < high))[ok].mean(axis=0)


def less_its_bias(reading, old, new, test, target):
    errors = reading(test) + np.mean(reading(old) - reading(new)) - lab(test, target)
    return np.sqrt(np.mean(errors**2))


def transfers(data, name):
    """Return, for each further instrument, the logarithms of the ratios to tuned PLS."""
    (first, master), *others = read(data, name, "train").items()
    tests, targets = read(data, name, "test"), TARGETS[name]
    model = nirmill.train(master, targets=targets, harvest=THIS_YEAR)
    baselines = {it: tuned_pls(master, it) for it in targets}
    plain = {it: lambda scans, it=it: model.predict(scans)[it].to_numpy() for it in targets}
    chosen = nirmill.select(model, master, shared=5).samples
    ways = {
        "five shared": [
            np.random.default_rng(d).permutation(len(master))[:5] for d in range(DRAWS)
        ],
        "five by select": [[master.samples.index(it) for it in chosen]],
        "first 25 shared": [np.arange(25)],
        "ten lab values": [
            np.random.default_rng(d).permutation(len(master))[:10] for d in range(DRAWS)
        ],
    }
    headline = []
    for way, draws in ways.items():
        figures = {serial: [] for serial, _ in others}
        for rows in draws:
            fleet, old = model, master.take(rows)
            for _, scans in others:
                fleet = nirmill.transfer(
                    fleet, scans.take(rows), from_=None if "lab" in way else old
                )
            assert fleet.predict(tests[first]).equals(model.predict(tests[first]))
            for serial, scans in others:
                shared = old, scans.take(rows), tests[serial]
                pls, offset = (
                    np.array([less_its_bias(each[it], *shared, it) for it in targets])
                    for each in (baselines, plain)
                )
                errors, ok, inside = score(fleet, tests[serial], targets)
                ratios = np.log(errors / pls).mean(), np.log(offset / pls).mean()
                figures[serial].append([*ratios, ok, inside.mean(), *inside])
        for serial, found in figures.items():
            ours, offset, ok, inside, *by_target = np.mean(found, axis=0)
            show(
                f"{serial}, {way}: over PLS (plain offset), ok, inside (least)",
                f"{np.exp(ours):.2f} ({np.exp(offset):.2f}), {ok:.0%}, "
                f"{inside:.0%} ({min(by_target):.0%})",
            )
            headline += [(ours, offset, inside)] * (way == "five shared")
    return headline


def trained_together(data, name):
    trains, targets = read(data, name, "train"), TARGETS[name]
    model = nirmill.train(list(trains.values()), targets=targets, harvest=THIS_YEAR)
    for serial, test in read(data, name, "test").items():
        _, ok, inside = score(model, test, targets)
        show(
            f"{serial}, trained together: ok, inside (least)",
            f"{ok:.0%}, {inside.mean():.0%} ({inside.min():.0%})",
        )


def size(data, name, **options):
    master, second, _ = read(data, name, "train").values()
    model = nirmill.train(master, targets=TARGETS[name][:1], harvest=THIS_YEAR, **options)
    copies = [with_columns(second.take(range(5)), instrument=[f"U{n}"] * 5) for n in range(19)]
    fleet = nirmill.transfer(model, copies, from_=master)
    one, twenty = len(model.content), len(fleet.content)
    show(
        f"{name} {options or ''}: size for 20 instruments over that for one",
        f"{twenty / one:.2f} of {one / 1e6:.2f} MB",
        "2",
    )


def mixed_up(data):
    units = read(data, "units", "train")
    model = nirmill.train(units["B1"], targets=["protein"], harvest=THIS_YEAR)
    wrong, tests = nirmill.read(data / "units/mixed_up.csv"), read(data, "units", "test")
    for n in (3, 5, 10):
        named, innocent = [], []
        for draw in range(20):
            rows = np.random.default_rng(draw).permutation(len(tests["B1"]))[:n]
            found = nirmill.ring_test(
                model, join([wrong, *(it.take(rows) for it in tests.values())])
            )
            named.append(len(found.mixed_up.keys() & set(wrong.samples)))
            innocent.append(len(found.mixed_up) - named[-1])
        show(
            f"ring test, 3 mixed up and {n} sound: named of each",
            f"{sum(named)} of 60, {sum(innocent)} of {20 * n}",
        )


if __name__ == "__main__":
    data = Path(sys.argv[1])
    ours, offset, inside = np.mean([it for name in TARGETS for it in transfers(data, name)], axis=0)
    show(
        "five shared, all four: over PLS (plain offset)",
        f"{np.exp(ours):.3f} ({np.exp(offset):.3f})",
        "0.90",
    )
    show("five shared, all four: inside", f"{inside:.1%}", "92%")
    for name in TARGETS:
        trained_together(data, name)
        size(data, name)
        size(data, name, method="pls")
    mixed_up(data)
