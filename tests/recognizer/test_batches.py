import numpy as np

import lfmmi
from lfmmi.audio.features import FeatureConfig
from lfmmi.files.matrix import matrix_writer
from lfmmi.lang.lang import Lang
from lfmmi.models.checkpoint import System, save_checkpoint


def test_stored_features_are_normalised_as_in_training(tmp_path):
    matrix = np.random.default_rng(0).normal(3, 5, (30, 8)).astype(np.float32)
    stats = np.array([[*matrix.sum(0), len(matrix)], [*np.square(matrix).sum(0), 0]], np.float32)
    for name, value in (("feats", matrix), ("cmvn", stats)):
        with matrix_writer(tmp_path / f"{name}.ark", tmp_path / f"{name}.scp") as write:
            write("one", value)
    (tmp_path / "text").write_text("one ab\n")
    lang = Lang.build(["ab"], mmi=False)
    spec = {"kind": "ctc", "encoder": {"kind": "tdnnf", "dim": 8, "bottleneck": 4, "channels": 2}}
    features = FeatureConfig(kind="stored", dims=8, normalize="corpus_mean_variance")
    system = System(spec, features, lang.num_classes, lang, None, None, {}, False)
    save_checkpoint(system, tmp_path / "final.ckpt")

    recognizer = lfmmi.load(tmp_path / "final.ckpt")
    (batch,) = recognizer.batches({"kind": "kaldi", "test": tmp_path}, cache_dir=tmp_path)
    expected = (matrix - matrix.mean(0)) / matrix.std(0)
    np.testing.assert_allclose(batch.features[0], expected, atol=1e-4)
