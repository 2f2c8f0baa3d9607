# Pairs colour and depth images by time, places what a detector finds in 3D, and makes a thinned point cloud.
# The depth must have the colour camera's pixels; the align_depth node brings that about where it has not.
version: 1
params:
  color: {required: true}        # a folder, glob or index file, with the images' times
  depth: {required: true}
  intrinsics: [517.3, 516.5, 318.6, 255.3]   # fx, fy, cx, cy. These two defaults are the TUM benchmark's freiburg1
  depth_scale: 0.0002            # metres per unit
  model: {required: true}
  detector: yolox                # or fastestdet: a file in detectors/
  labels: null
  threshold: null
  voxel: 0.05                    # metres
  output: {required: true}       # the JSON Lines file of objects to write
  clouds: {required: true}       # the folder of clouds to write

nodes:
  color:
    uses: images
    with: {path: "${color}"}
  depth:
    uses: images
    with: {path: "${depth}"}

  detect:
    uses: ./detectors/${detector}.yaml
    inputs: {image: color}
    with: {model: "${model}", labels: "${labels}", threshold: "${threshold}"}
  objects:
    uses: boxes_to_3d
    inputs:
      detections: detect
      depth: {from: depth, match: nearest, within: 20ms}
    with: {intrinsics: "${intrinsics}", depth_scale: "${depth_scale}"}
  save_objects:
    uses: write_jsonl
    inputs: {objects: objects}
    with: {path: "${output}"}

  points:
    uses: depth_to_cloud
    inputs:
      depth: depth
      color: {from: color, match: nearest, within: 20ms}
    with: {intrinsics: "${intrinsics}", depth_scale: "${depth_scale}"}
    process: clouds
  thinned:
    uses: voxel_downsample
    inputs: points
    with: {size: "${voxel}"}
    process: clouds
  save_clouds:
    uses: write_clouds
    inputs: thinned
    with: {path: "${clouds}"}
    process: clouds

outputs: {objects: objects, cloud: thinned}
