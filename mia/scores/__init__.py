"""The paper's scores: from a last layer's arrays to leverage, influence and Newton."""
