"""Sharpen a simulated 256 x 256 image, from nothing but products with the blur."""

import matplotlib.pyplot as plt
import numpy as np

import mobydic
from mobydic.regularisation.inverse.problems import blurred_scene

blur, scene = blurred_scene(256, width=2.0)
noise = 0.004
photo = blur @ scene + noise * np.random.default_rng(0).normal(size=len(scene))

images = {"scene": scene, "blurred and noisy": photo}
for rule in ("gcv", "discrepancy"):
    found = mobydic.tikhonov(blur, photo, lam=rule, noise=noise)
    images[f"{rule}: lam {found.lam:.2g}, {found.subspace} directions"] = found.x

figure, panels = plt.subplots(1, 4, figsize=(11, 3.3), layout="constrained")
for panel, (title, image) in zip(panels, images.items(), strict=True):
    error = np.linalg.norm(image - scene) / np.linalg.norm(scene)
    print(f"{title}, error {error:.1%}")
    panel.imshow(image.reshape(256, 256), cmap="gray", vmin=0, vmax=1.1)
    panel.set(title=title.replace(": ", "\n"), xlabel=f"error {error:.1%}", xticks=[], yticks=[])
figure.savefig("deblurring.png", dpi=70)
