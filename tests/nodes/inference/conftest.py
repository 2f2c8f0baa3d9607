import runpy
from pathlib import Path

_shared = runpy.run_path(str(Path(__file__).parents[2] / "models" / "conftest.py"))
make_model, model_file, plain, gpu = (_shared[name] for name in ("make_model", "model_file", "plain", "gpu"))
