# Takes the noise out of recorded speech with GTCRN, 16 ms at a time, and writes the result at 16 kHz.
version: 1
params:
  audio: {required: true}
  model: {required: true}        # the streaming export, gtcrn_simple.onnx
  output: {required: true}       # the .wav file to write

nodes:
  sound:
    uses: audio
    with: {path: "${audio}", sample_rate: 16000, mono: true}
  spectrum:
    uses: stft
    inputs: sound
    with: {size: 512, hop: 256, window: sqrt_hann, tail: cover}
  enhance:
    uses: onnx
    inputs: {mix: spectrum}
    with:
      model: ${model}
      state: {conv_cache: conv_cache_out, tra_cache: tra_cache_out, inter_cache: inter_cache_out}
  clean:
    uses: istft
    inputs: enhance/enh
  save:
    uses: write_audio
    inputs: clean
    with: {path: "${output}"}

outputs: {audio: clean}
