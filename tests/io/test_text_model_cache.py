import json

import pytest

from alenv.io.text_model import TextModel
from alenv.utils.errors import InputError

MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]


@pytest.mark.parametrize("missing_file", ["modules.json", "1_Pooling/config.json"])
def test_partly_cached_model_is_refused_offline(tmp_path, monkeypatch, missing_file):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    snapshot = f"snapshots/{'0' * 40}"
    contents = {"refs/main": "0" * 40, f"{snapshot}/modules.json": json.dumps(MODULES)}
    for name in ("config.json", "model.safetensors", "1_Pooling/config.json"):
        contents[f"{snapshot}/{name}"] = "{}"
    for name, text in contents.items():
        (path := tmp_path / "models--test--model" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    TextModel("test/model")
    (tmp_path / "models--test--model" / snapshot / missing_file).unlink()
    with pytest.raises(InputError, match="only partly cached"):
        TextModel("test/model")
