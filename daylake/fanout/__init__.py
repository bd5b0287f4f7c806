"""Plain Python steps for each id of a list that differs every day, with a status for each id and step."""

from daylake.fanout.declaration import FanOut, Item

__all__ = ["FanOut", "Item"]
