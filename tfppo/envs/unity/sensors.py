"""A Unity sensor's message as an array, and the space of such arrays."""

import io

import numpy as np
from gymnasium import Space, spaces
from PIL import Image

from tfppo.envs.unity.messages import Proto

_PNG_END = b"IEND\xaeB`\x82"
#: What a sensor says of its axes: a list of items, and a picture from before ML-Agents 3.0.
_VARIABLE_LENGTH, _CHANNELS_LAST = [4, 1], [2, 2, 1]


def shape_of(sensor: Proto) -> tuple[int, ...]:
    """With a picture's channels first."""
    shape = tuple(sensor.shape)
    return (shape[2], *shape[:2]) if sensor.axes == _CHANNELS_LAST else shape


def space_of(sensor: Proto) -> Space:
    shape, example = shape_of(sensor), read(sensor)
    if sensor.axes == _VARIABLE_LENGTH:
        return spaces.Sequence(spaces.Box(-np.inf, np.inf, shape[1:]), stack=True)
    if example.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(0, 1, shape) if sensor.compressed else spaces.Box(-np.inf, np.inf, shape)


def read(sensor: Proto) -> np.ndarray:
    """A picture is in bytes, unless its channels are averages. A list loses its rows of zeros."""
    if sensor.compressed:
        return _picture(sensor)
    values = np.array(sensor.floats.values[:], np.float32).reshape(sensor.shape[:])
    if values.ndim == 2 and sensor.axes == _VARIABLE_LENGTH:
        return values[values.any(axis=1)]
    return values.transpose(2, 0, 1) if sensor.axes == _CHANNELS_LAST else values


def _picture(sensor: Proto) -> np.ndarray:
    """It comes as one PNG for every three planes. `channels` says where each goes, or -1."""
    pngs = [io.BytesIO(png + _PNG_END) for png in sensor.pngs.split(_PNG_END)[:-1]]
    pictures = [np.asarray(Image.open(png, formats=["PNG"])) for png in pngs]
    planes = np.dstack(pictures).transpose(2, 0, 1)
    count, *size = shape_of(sensor)
    targets = np.array(sensor.channels or ([0, 0, 0] if count == 1 else range(count)))
    sources = [np.flatnonzero(targets == channel) for channel in range(count)]
    if list(planes.shape[1:]) != size or not all(map(len, sources)):
        raise ValueError(f"a picture of the shape {planes.shape} is said to be {sensor.shape}")
    if max(map(len, sources)) == 1:
        return planes[np.concatenate(sources)]
    return np.stack([planes[each].mean(axis=0, dtype=np.float32) for each in sources]) / 255
