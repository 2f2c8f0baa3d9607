"""Example graphs. `importlib.resources.files("sensorline.graphs")` finds them."""
