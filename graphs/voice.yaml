# Tells how likely each 32 ms of a recording is to be speech, with Silero VAD.
version: 1
params:
  audio: {required: true}
  model: {required: true}        # silero_vad.onnx, version 5 or later

nodes:
  sound:
    uses: audio
    with: {path: "${audio}", sample_rate: 16000, mono: true}
  frames:
    uses: frame
    inputs: sound
    with: {size: 512, context: 64}
  vad:
    uses: onnx
    inputs: {input: frames}
    with:
      model: ${model}
      state: {state: stateN}
      constants: {sr: 16000}

outputs: {speech: vad/output}
