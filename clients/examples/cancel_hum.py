"""Takes mains hum out of a sensor's signal, block by block, using a tap on the mains as the reference."""

import numpy as np

from livetaps_client import Client

RATE, BLOCK = 1000, 100
time = np.arange(20 * RATE) / RATE
signal = 0.1 * np.sin(2 * np.pi * 1.2 * time)
mains = np.sin(2 * np.pi * 50 * time)
sensor = signal + 2 * np.sin(2 * np.pi * 50 * time + 0.8)

with Client() as client:
    hum = client.open("hum", "nlms", taps=10, mu=0.01, rate=RATE)
    for start in range(0, len(time), BLOCK):
        block = slice(start, start + BLOCK)
        _, clean = hum.process(mains[block], sensor[block])  # what the reference cannot explain

before, after = np.var((sensor - signal)[block]), np.var(clean - signal[block])
print(f"The hum is down by {10 * np.log10(before / after):.0f} dB.")
