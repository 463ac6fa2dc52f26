"""The wavelengths to train on."""

from nirmill_agent.model.operations import Span
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.estimators.preprocessing import RangeCut
from nirmill_training.estimators.recipes import parse_range

MAX_SCANS = 100_000
MAX_CHANNELS = 10_000
MIN_CHANNELS = 5


def training_axis(scans: Spectra, wanted: Span) -> Floats:
    """Return the scans' wavelengths, cut to a range such as ``950-1650``."""
    axis = scans.wavelengths_nm
    if wanted is not None:
        low, high = parse_range(wanted)
        # No near-infrared range starts this high in nm.
        if low >= 3000 and low > axis[-1]:
            low, high = 1e7 / high, 1e7 / low
        axis = axis[RangeCut(axis, low, high).fit(axis[None]).channels_]
    if len(scans) > MAX_SCANS or not MIN_CHANNELS <= len(axis) <= MAX_CHANNELS:
        raise InputError(
            "training_size",
            "{origin}: {n_scans:,} scans of {n_axis:,} channels; "
            "training takes up to {max_scans:,} scans of {min_channels} to {max_channels:,} "
            "channels (see {range_option})",
            origin=scans.origin,
            n_scans=len(scans),
            n_axis=len(axis),
            max_scans=MAX_SCANS,
            min_channels=MIN_CHANNELS,
            max_channels=MAX_CHANNELS,
            range_option=option("range"),
        )
    return axis
