"""What the guard sees of a prediction, by the geometry that its values lie on."""

from data_gen.signature import Geometry
from models.trust.observers.base import Observer
from models.trust.observers.grid import GridObserver
from models.trust.observers.points import PointObserver

OBSERVERS: dict[Geometry, type[Observer]] = {
    "table": Observer,
    "grid": GridObserver,
    "points": PointObserver,
}
