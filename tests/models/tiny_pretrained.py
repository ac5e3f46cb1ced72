"""Tiny random models of `transformers`, saved as the Hub holds them."""

import torch
import transformers

ARCHITECTURES = ("wav2vec2", "xls-r", "hubert", "wavlm", "whisper")
_WAV2VEC2 = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "conv_dim": [8] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "initializer_range": 0.3,
}
_WHISPER = {
    "d_model": 16,
    "encoder_layers": 3,
    "decoder_layers": 1,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 8,
    "max_source_positions": 50,  # A window of one second.
    "init_std": 0.3,
}


def save_tiny(architecture, folder):
    """Return the model, in evaluation mode, and its feature extractor."""
    torch.manual_seed(0)
    if architecture == "whisper":
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**_WHISPER))
        extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    else:
        name = {"hubert": "HubertModel", "wavlm": "WavLMModel"}.get(architecture, "Wav2Vec2ForCTC")
        cls = getattr(transformers, name)
        stable = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
        model = cls(cls.config_class(**_WAV2VEC2, **(stable if architecture == "xls-r" else {})))
        extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=architecture != "wavlm")
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.eval(), extractor
