# The graph of run.mcap: synthetic sensors, with drops, timeouts and a restart.
version: 1
nodes:
  sensors: {uses: "kept_nodes.py:sensors", live: true}
  count:
    uses: kept_nodes.py:Count
    inputs:
      image: sensors/image
      imu: {from: sensors/imu, match: window, timeout: 1ms}
    restart: {times: 1, backoff: 1ms}
  boxes: {uses: "kept_nodes.py:boxes", inputs: count}
outputs: {found: boxes}
