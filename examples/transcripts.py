"""List the likeliest transcripts of up to 30 seconds of speech, in the language spoken.

It needs SciPy, and transformers for Whisper's features and tokenizer, but no torch.

    python -m sbs_fast export openai/whisper-tiny whisper-int8 --int8
    espeak-ng -w speech.wav "I have lost my keys again."
    python examples/transcripts.py whisper-int8 speech.wav
"""

import sys

import numpy as np
from scipy import signal
from scipy.io import wavfile
from transformers import WhisperFeatureExtractor, WhisperTokenizer

import sbs_fast as sbs
from sbs_fast import models

# Whisper learnt from subtitles, whose notes such as [BLANK_AUDIO] or (laughs) are not speech.
NOTE_MARKS = set("()[]{}<>*♩♪♫♬")


def not_speech(tokenizer: WhisperTokenizer, vocab_size: int) -> list[int]:
    """Return the tokens with such a mark, and the control tokens, which follow the end token."""
    end = tokenizer.eos_token_id
    texts = tokenizer.backend_tokenizer.decode_batch([[token] for token in range(end)])
    marked = [token for token, text in enumerate(texts) if NOTE_MARKS.intersection(text)]
    return [*marked, *range(end + 1, vocab_size)]


def read_audio(path: str, rate: int) -> np.ndarray:
    """Return one channel at the given rate, with a peak of 1."""
    file_rate, samples = wavfile.read(path)
    mono = samples.reshape(len(samples), -1).mean(axis=1)
    mono -= mono.mean()  # 8-bit files are unsigned
    return signal.resample_poly(mono / (np.abs(mono).max() or 1), rate, file_rate)


def main() -> None:
    folder, path = sys.argv[1:]
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    tokenizer = WhisperTokenizer.from_pretrained(folder)
    audio = read_audio(path, extractor.sampling_rate)
    if len(audio) > extractor.n_samples:
        sys.exit(f"{path} is longer than the {extractor.chunk_length} seconds that Whisper reads")

    model = models.load(folder)
    features = extractor(audio, sampling_rate=extractor.sampling_rate).input_features
    banned = dict.fromkeys(not_speech(tokenizer, model.manifest.vocab_size), -np.inf)
    step, penalties = models.model_step(model, features), sbs.Penalties(bias=banned)
    # By total probability: the mean for each token favours a loop such as ". . . ." on short clips.
    best = sbs.beam_search(
        step, 5, max_length=224, min_length=1, length_penalty=0, eos=model.eos, penalties=penalties
    )
    for tokens, log_prob in zip(best.sequences, best.log_probs, strict=True):
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        print(f"{np.exp(log_prob):6.1%} {text}")


if __name__ == "__main__":
    main()
