"""The machinery behind `sensorline.kernel`. Only `compiled` imports Numba."""
