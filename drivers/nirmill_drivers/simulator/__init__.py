"""A physical model of flour under a spectrometer. It proves plumbing, never accuracy."""

from nirmill_drivers.simulator.materials import MATERIALS, Material, MaterialName
from nirmill_drivers.simulator.tables import simulate_table

__all__ = ["MATERIALS", "Material", "MaterialName", "simulate_table"]
