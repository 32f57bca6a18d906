"""Makes up Whisper's features for sound that is shaped like speech, for calibration."""

import numpy as np

from .._blueprint import Array

_FRAMES_PER_SECOND = 100


def speech_like(rng: np.random.Generator, channels: int, frames: int, share: float) -> Array:
    """Return log-mel features of syllables for this share of the frames, and then of padding."""
    # The mel scale is linear up to 1 kHz, which is a third of the way to 8 kHz, and then geometric.
    places = np.linspace(0, 1, channels + 2)[1:-1, None]
    hertz = np.where(places < 1 / 3, 3000 * places, 1000 * 8 ** (1.5 * places - 0.5))
    pitch = rng.uniform(90, 220)
    sounds: list[Array] = []
    while sum(each.shape[1] for each in sounds) < share * frames:
        sounds += [_consonant(rng, hertz), _vowel(rng, hertz, pitch)]
        if rng.random() < 0.2:
            sounds.append(np.zeros((channels, rng.integers(5, _FRAMES_PER_SECOND // 2))))
    spoken = np.hstack(sounds)[:, :frames]
    # The room's noise, and the scatter of any short spectrum.
    power = (spoken + 10 ** rng.uniform(-8, -5)) * rng.gamma(4, 1 / 4, spoken.shape)
    logs = np.full((channels, frames), -10.0)
    logs[:, : power.shape[1]] = np.log10(power) + rng.uniform(0, 1.5)
    features: Array = (np.maximum(logs, logs.max() - 8) + 4) / 4
    return features.astype(np.float32)


def _vowel(rng: np.random.Generator, hertz: Array, pitch: float) -> Array:
    """The harmonics of a gliding pitch, through three gliding formants."""
    length = rng.integers(6, 22)

    def glide(low: float, high: float) -> Array:
        return np.linspace(rng.uniform(low, high), rng.uniform(low, high), length)

    formants = [(glide(280, 800), 1), (glide(850, 2300), 0.1), (glide(2300, 3200), 0.02)]
    tract = sum(gain / (1 + ((hertz - centre) / 110) ** 2) ** 2 for centre, gain in formants)
    # Above 1.5 kHz a channel is wider than the gap between harmonics.
    depth = np.clip(1.5 - hertz / 1000, 0, 0.97)
    harmonics = 1 + depth * np.cos(2 * np.pi * hertz / glide(0.85 * pitch, 1.15 * pitch))
    power: Array = (tract + 0.3 / (1 + (hertz / 250) ** 6)) * harmonics**2
    return power * np.hanning(length + 2)[1:-1] * rng.uniform(0.1, 1)


def _consonant(rng: np.random.Generator, hertz: Array) -> Array:
    """A closure and then a hiss."""
    band = np.exp(-(((hertz - rng.uniform(2000, 7000)) / rng.uniform(700, 2000)) ** 2))
    envelope = np.append(np.zeros(rng.integers(0, 5)), np.hanning(rng.integers(4, 12)))
    power: Array = band * envelope * 10 ** rng.uniform(-3.5, -1.5)
    return power
