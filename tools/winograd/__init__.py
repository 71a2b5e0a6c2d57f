"""A float32 trainer for ResNet-20 on processors without bfloat16. It is not in the package."""
