"""Save your own arrays as .npz files, and train a model that works on one domain and fails on the other."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ntlguard

digits = load_digits()
grey = digits.images / 16
domains = {"grey.npz": grey, "tinted.npz": np.stack([grey, grey, 0.2 + 0.8 * grey], -1)}
for file, images in domains.items():
    x_train, x_test, y_train, y_test = train_test_split(images, digits.target, stratify=digits.target, random_state=0)
    np.savez(file, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=list("0123456789"))

plain = ntlguard.train("grey.npz", method="supervised", size=16, steps=200, out="plain.safetensors")
run = ntlguard.train("grey.npz", target="tinted.npz", size=16, steps=200, out="restricted.safetensors")
for model in (plain.model, run.model):
    for file in domains:
        print(f"{model} on {file}: {ntlguard.evaluate(model, data=file).accuracy.top1:.1%}")
print("the restriction took" if run.took else "the restriction failed")
