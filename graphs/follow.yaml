# Follows one object with NanoTrack v3, from its box in the first frame.
version: 1
params:
  video: {required: true}
  backbone: {required: true}     # with a free height and width: it runs at both 127 and 255 pixels
  head: {required: true}
  box: {required: true}          # [left, top, right, bottom] in pixels
  output: {required: true}       # the video to write

nodes:
  camera:
    uses: video
    with: {path: "${video}"}

  # What the object looks like. These three run once.
  first:
    uses: follow_nodes.py:Template
    inputs: {image: camera}
    with: {box: "${box}"}
  template_crop:
    uses: image_to_tensor
    inputs: {image: first/image, boxes: first/window}
    with: {size: [127, 127], channels: bgr, scale: 1, pad: mean}
  template:
    uses: onnx
    inputs: template_crop
    with: {model: "${backbone}"}

  # Where it is now. These run for each frame, around the box that the frame before gave.
  search:
    uses: follow_nodes.py:search_window
    inputs:
      image: camera
      last: {from: locate, match: previous}
    with: {box: "${box}"}
  search_crop:
    uses: image_to_tensor
    inputs: {image: camera, boxes: search}
    with: {size: [255, 255], channels: bgr, scale: 1, pad: mean}
  features:
    uses: onnx
    inputs: search_crop
    with: {model: "${backbone}"}
  head:
    uses: onnx
    inputs:
      input1: {from: template, match: latest}
      input2: features
    with: {model: "${head}"}
  locate:
    uses: follow_nodes.py:locate
    inputs: {logits: head/output1, edges: head/output2, window: search}

  annotate:
    uses: draw
    inputs: {image: camera, detections: locate}
    process: output
  save:
    uses: write_video
    inputs: {image: annotate}
    with: {path: "${output}"}
    process: output

outputs: {target: locate}
