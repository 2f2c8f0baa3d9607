# The quick start: what does ResNet-18 see in each frame, and where does it see it?
# Edit it freely. `sensorline check` lists any mistakes, and `sensorline nodes NAME` describes a node's settings.
version: 1
params:                          # change one for a run with --set video=mine.mp4
  video: bikes.mp4
  output: annotated.mp4
  results: results.jsonl

nodes:
  camera:
    uses: video
    with: {path: "${video}"}

  prep:                          # one Numba kernel resizes and normalises, straight into the model's input
    uses: image_to_tensor
    inputs: {image: camera}
    with:
      size: [320, 160]           # what backbone.onnx takes. For upright video, try `fit: crop`
      interpolation: area
      mean: [0.485, 0.456, 0.406]
      std: [0.229, 0.224, 0.225]

  backbone:
    uses: onnx
    inputs: {image: prep}
    with: {model: backbone.onnx}

  head:                          # in another process, which reads the backbone's output where it was written
    uses: onnx
    inputs: {features: backbone/features}
    with: {model: head.onnx}
    process: second

  best:
    uses: classify
    inputs: {scores: head/logits}
    with: {labels: labels.txt, top: 3}
    process: second

  annotate:                      # the heat map shows what spoke for the first label
    uses: draw
    inputs: {image: camera, labels: best, heatmap: head/heatmap}
    process: second

  save_video:
    uses: write_video
    inputs: {image: annotate}
    with: {path: "${output}"}
    process: second

  save_labels:
    uses: write_jsonl
    inputs: {best: best}
    with: {path: "${results}"}
    process: second

outputs: {best: best}
