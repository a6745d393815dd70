"""`r` for a layer whose rows a thief has projected onto fewer directions. No key comes in here.

What the projection took away would drown the noise. But within the span of the suspect's own rows it took nothing.
"""

import torch
from torch import Tensor

from ntlguard.evidence.weights.layer import inverse

_MOST_ROWS, _COLUMNS_PER_ROW, _LONGEST_ROW = 128, 4, 2**13
# Fitting takes a while, so a layer must be this much closer inside the span than outside. A trained one is further.
_CLOSER = 0.5
_STEPS, _RIDGE = 30, 1e-4


def within_their_span(theirs: Tensor, ours: Tensor, floor: float) -> Tensor | None:
    """Return the first rows' difference, over its variance along each direction. `ours` has rows of unit size."""
    count = min(len(ours), _MOST_ROWS, ours[0].numel() // _COLUMNS_PER_ROW)
    if count < 2 or ours[0].numel() > _LONGEST_ROW:
        return None
    theirs, ours = theirs[:count], ours[:count]
    for dims in ((1, 2), (0, 2), (1, 2)):  # A projection is its own best multiple.
        theirs = theirs * (theirs * ours).sum(dims, keepdim=True) * inverse(theirs.square().sum(dims, keepdim=True))
    inside, basis = _inside(theirs, ours)
    outside = (ours.square().sum() - (ours.flatten(1) @ basis.T).square().sum()) / (ours.numel() - count**2)
    if not inside.square().mean() < _CLOSER * outside:
        return None
    if not (fitted := _rescaled(theirs, ours).flatten(1)).isfinite().all():
        return None
    basis = torch.linalg.svd(fitted, full_matrices=False).Vh
    inside = (fitted - ours.flatten(1)) @ basis.T
    return (inside / (inside.square().mean(0) + floor**2) @ basis).view(ours.shape)


def _inside(theirs: Tensor, ours: Tensor) -> tuple[Tensor, Tensor]:
    """The difference on an orthonormal basis of their rows' span, and that basis."""
    gram = (rows := theirs.flatten(1)) @ rows.T
    lower = torch.linalg.cholesky_ex(gram + _RIDGE * gram.diagonal().mean() * torch.eye(len(gram))).L
    basis = torch.linalg.solve_triangular(lower, rows, upper=False)
    return (rows - ours.flatten(1)) @ basis.T, basis


def _rescaled(theirs: Tensor, ours: Tensor) -> Tensor:
    """At the scales of rows and columns that make it a projection of ours, since a thief may have changed them."""
    with torch.inference_mode(False):
        theirs, ours = theirs.clone(), ours.clone()
        rows, columns = (torch.zeros(shape, requires_grad=True) for shape in ((len(ours), 1, 1), (ours.shape[1], 1)))
        optimiser = torch.optim.LBFGS([rows, columns], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            (found := _inside(theirs * (rows + columns).exp(), ours)[0].square().mean().log()).backward()
            return found.detach()

        optimiser.step(loss)
    return theirs * (rows + columns).detach().exp()
