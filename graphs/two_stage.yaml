# Finds objects in a video, and has an ImageNet classifier such as ShuffleNet name a crop of each.
version: 1
params:
  video: {required: true}
  model: {required: true}        # the detector's
  detector: yolox                # or fastestdet: a file in detectors/
  threshold: null
  classifier: {required: true}
  labels: null                   # a file with the names of the classifier's classes
  output: {required: true}       # the video to write

nodes:
  camera:
    uses: video
    with: {path: "${video}"}
  detect:
    uses: ./detectors/${detector}.yaml
    inputs: {image: camera}
    with: {model: "${model}", threshold: "${threshold}"}
  crops:                         # a batch row for each box, and so none for a frame with nothing in it
    uses: image_to_tensor
    inputs: {image: camera, boxes: detect}
    with: {size: [224, 224], fit: letterbox, pad: mean, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
    process: second
  classifier:
    uses: onnx
    inputs: crops
    with: {model: "${classifier}", batch: rows}
    process: second
  names:
    uses: classify
    inputs: {scores: classifier}
    with: {labels: "${labels}", top: 3}
    process: second
  annotate:
    uses: draw
    inputs: {image: camera, detections: detect, box_labels: names}
    process: second
  save:
    uses: write_video
    inputs: {image: annotate}
    with: {path: "${output}"}
    process: second

outputs: {detections: detect, names: names}
