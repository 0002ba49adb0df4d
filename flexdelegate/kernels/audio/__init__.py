"""Kernels for audio: WAV files, spectrograms, MFCC and CTC."""
