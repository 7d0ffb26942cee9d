import gc
import os
from pathlib import Path

from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("TIGER_CLUSTER", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Stubs that refuse to run stand before the real disk and sensor tools.
os.environ["PATH"] = (
    f"{Path(__file__).parent / 'hardware' / 'refused'}{os.pathsep}{os.environ['PATH']}"
)


def pytest_collection_finish():
    """Or the collector takes a fifth of each simulation's time."""
    gc.freeze()
    gc.set_threshold(50_000)
