"""Save your own arrays as .npz files, and train a model that works on one domain and fails on the other."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ntlguard

digits = load_digits()
light_on_dark = digits.images / 16
domains = {"screen.npz": light_on_dark, "paper.npz": 1 - light_on_dark}
for file, images in domains.items():
    x_train, x_test, y_train, y_test = train_test_split(images, digits.target, stratify=digits.target, random_state=0)
    np.savez(file, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test, classes=list("0123456789"))

run = ntlguard.train("screen.npz", target="paper.npz", size=16, steps=300, out="restricted.safetensors")
for file in domains:
    print(f"{file}: {ntlguard.evaluate(run.model, data=file).accuracy.top1:.1%}")
print("the restriction took" if run.took else "the restriction failed")
