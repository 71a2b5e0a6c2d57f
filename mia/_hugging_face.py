"""Loading from Hugging Face."""

from typing import Any

from mia._extras import require


def pretrained(loader: str, name: str, **options: Any) -> Any:
    """Load a model, tokenizer or processor quietly, and never from a pickle or remote code."""
    transformers = require("transformers", "transformers")
    if loader.startswith("AutoModel"):
        options |= {"use_safetensors": True, "dtype": "float32"}
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        auto = getattr(transformers, loader)
        return auto.from_pretrained(name, trust_remote_code=False, **options)
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
