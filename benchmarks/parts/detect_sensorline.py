"""The sink of sensorline's detection graph."""

import numpy as np
from finish_line import FinishLine

import sensorline as sl


class Collect:
    def __init__(self, *, frames: int) -> None:
        self._finish = FinishLine(frames)

    def __call__(self, detections: sl.Detections) -> None:
        self._finish(len(self._finish.found), np.column_stack([detections.boxes, detections.classes]).tolist())
