"""The model file: its card, and the runtime that station and workstation both use."""

from nirmill_agent.model.card import Card, ModelError, TargetCard
from nirmill_agent.model.prediction import (
    Authenticity,
    Flag,
    Identity,
    Prediction,
    Status,
    Value,
    worst,
)
from nirmill_agent.model.runtime import Model

__all__ = [
    "Authenticity",
    "Card",
    "Flag",
    "Identity",
    "Model",
    "ModelError",
    "Prediction",
    "Status",
    "TargetCard",
    "Value",
    "worst",
]
