"""The inputs. The sentences are model-written, and espeak-ng speaks them."""

# ruff: noqa: E501

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import signal
from scipy.io import wavfile

# From 2 to 29 words.
SENTENCES = """\
Good morning.
The children were playing in the garden when it began to rain.
Please close the window.
After the meeting, the director asked each department to prepare a short report on its costs.
I have lost my keys again.
The new bridge, which took almost six years to build, will carry trains as well as cars across the river.
Nobody answered.
We would like to book a table for four people on Saturday evening.
Although the weather was bad, thousands of visitors came to the festival, and most of them stayed until the fireworks ended shortly after midnight.
She works at the hospital.
The price of electricity has risen sharply since last winter.
Where is the nearest station?
Scientists have found that bees can learn to recognise faces, even though their brains are smaller than a grain of rice.
Thank you very much.
My grandfather kept his letters in a wooden box under the bed.
The train to Hamburg leaves from platform nine.
If you want to change your order, you must write to us within two weeks of the day on which you received the confirmation from our sales office.
It is too late.
The museum is closed on Mondays and public holidays.
He promised to call as soon as he arrived at the hotel.
The committee could not agree on a date, so the vote was postponed until the spring.
Do not feed the animals.
Our neighbours have bought a small house near the coast.
Many young people leave the villages because they cannot find work there, and few of them ever come back.
This soup needs more salt.
The teacher explained the rule a second time, more slowly.
Turn left at the church and follow the road for two kilometres.
When the factory closed, the town lost not only its largest employer but also the library, the swimming pool and the football club that the firm had paid for.
Be careful.
The software must be updated before the end of the month.
I cannot remember where we parked the car.
A spokesman said that the government would publish the results of the inquiry next week.
The coffee is cold.
They walked along the beach until the sun went down.
Passengers who need help with their luggage should speak to a member of staff before boarding.
What time does the shop open?
The book tells the story of two sisters who grow up on opposite sides of a border and meet again forty years later.
We need more time.
The doctor told him to rest and to drink plenty of water.
Most accidents at home happen in the kitchen or on the stairs.
""".splitlines()

QUESTIONS = [
    "What is the capital of Italy?",
    "Name three fruits.",
    "How many legs does a spider have?",
    f"Rewrite this more simply: {SENTENCES[16]}",
    "Say hello in Spanish.",
    f"Give this a title: {' '.join(SENTENCES[20:28])}",
    "Is the sun a star?",
    "Which is larger, a mouse or a horse? Answer in one sentence.",
    f"Summarise this in one sentence: {SENTENCES[8]} {SENTENCES[27]}",
    "What colour is grass?",
    "Write one line of a poem about snow.",
    "What do bees make?",
]


def speak(text: str) -> np.ndarray:
    """Return samples at 16 kHz."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.wav")
        subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", path, text], check=True)
        rate, samples = wavfile.read(path)
    return signal.resample_poly(samples / 32768, 16_000, rate).astype(np.float32)
