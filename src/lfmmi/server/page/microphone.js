// Runs on the audio thread, and posts the microphone's sound as pieces of 16-bit PCM.

const PIECE_SECONDS = 0.1;

class Microphone extends AudioWorkletProcessor {
  piece = new Int16Array(Math.round(sampleRate * PIECE_SECONDS));
  filled = 0;

  process([channels]) {
    for (const sample of channels[0] ?? []) {
      this.piece[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.filled === this.piece.length) {
        this.port.postMessage(this.piece.slice());
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("microphone", Microphone);
