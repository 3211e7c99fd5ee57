"""Time voltakit beside its peers on the same data and threads, and write the tables of docs/performance.md."""

import speed_commands
import speed_latency
import speed_numerics
import speed_scale
import speed_training
from common import run_parts

PARTS = [
    *(speed_latency.headline, speed_latency.int8, speed_latency.sampled),
    *(speed_training.extraction, speed_training.warm, speed_training.cold, speed_training.methods),
    speed_numerics.numerics,
    speed_commands.predict,
    *(speed_scale.scale, speed_scale.rerun),
]

if __name__ == "__main__":
    run_parts(__doc__, {part.__name__: part for part in PARTS})
