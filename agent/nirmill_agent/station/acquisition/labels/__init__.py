"""The product, sample id and tags that operators enter, and which scan gets them."""

from nirmill_agent.station.acquisition.labels.keeper import Label, Labels, Request

__all__ = ["Label", "Labels", "Request"]
