"""Simulated ill-posed problems with known solutions, to try rules and penalties on."""

import numpy as np
from scipy import fft
from scipy.sparse.linalg import LinearOperator

from mobydic.arguments import FloatArray


def shaw(size: int = 512) -> tuple[FloatArray, FloatArray]:
    """Return A and x of Shaw's problem, light through a slit, by the midpoint rule."""
    angles = _midpoints(size) * np.pi / 2
    cosines, sines = (np.add.outer(f(angles), f(angles)) for f in (np.cos, np.sin))
    x = 2 * np.exp(-6 * (angles - 0.8) ** 2) + np.exp(-2 * (angles + 0.5) ** 2)
    return np.pi / size * (cosines * np.sinc(sines)) ** 2, x


def phillips(size: int = 512) -> tuple[FloatArray, FloatArray]:
    """Return A and x of Phillips's problem, a convolution with a cosine bump, by the same rule."""

    def bump(t: FloatArray) -> FloatArray:
        return np.where(np.abs(t) < 3, 1 + np.cos(np.pi * t / 3), 0.0)

    places = 6 * _midpoints(size)
    return 12 / size * bump(np.subtract.outer(places, places)), bump(places)


def blurred_scene(side: int = 256, width: float = 2.0) -> tuple[LinearOperator, FloatArray]:
    """Return a periodic Gaussian blur of this standard deviation in pixels, and a flat image."""
    squares = np.add.outer(fft.fftfreq(side) ** 2, fft.rfftfreq(side) ** 2)
    gains = np.exp(-2 * (np.pi * width) ** 2 * squares)

    def blur(x: FloatArray) -> FloatArray:
        return np.ravel(fft.irfft2(gains * fft.rfft2(x.reshape(side, side)), (side, side)))

    u, v = np.meshgrid(_midpoints(side), _midpoints(side))
    scene = np.zeros((side, side))
    scene += np.hypot(u + 0.45, v + 0.45) < 0.3
    scene += 0.7 * (np.maximum(abs(u - 0.45), abs(v + 0.45)) < 0.28)
    scene += np.exp(-25 * ((u + 0.45) ** 2 + (v - 0.45) ** 2))
    scene += (np.maximum(abs(u - 0.45), abs(v - 0.45)) < 0.35) * (np.sin(60 * u) > 0)
    return LinearOperator((side**2, side**2), blur, blur, dtype=np.float64), scene.ravel()


def _midpoints(count: int) -> FloatArray:
    return (2 * np.arange(count) + 1) / count - 1
