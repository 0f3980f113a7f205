"""Cross-entropy and Dice for cases that annotate only some organs, or only some voxels.

A label rules classes out, and the loss is on the summed probability of those that it allows. So background allows
every organ that its case does not annotate, and 255 allows everything. With full labels it is nnU-Net's loss.
An organ's Dice is that of its region, which includes its lesions. An uncertain lesion allows both.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from abdomenct.core.scheme import LabelScheme
from abdomenct.models.nnunet.network import merged_logits
from abdomenct.training.heads import Head, channel_groups

_RULED_OUT_LOGIT = -1e4
_SLIVER_SHARE = 2e-4  # Of a batch's voxels. Without it in Dice's denominator, a sliver would outweigh whole organs.


def lesion_hosts(scheme: LabelScheme) -> dict[int, int]:
    """By each lesion's label, its organ's. In training, labels count from 1 in the scheme's order."""
    labels = {organ.name: label for label, organ in enumerate(scheme.organs, 1)}
    return {labels[organ.name]: labels[organ.lesion_of] for organ in scheme.organs if organ.lesion_of in labels}


class MarginalLoss:
    """Labels are the background, the scheme's organs in order, then the class for what is not annotated."""

    def __init__(
        self,
        scheme: LabelScheme,
        heads: Sequence[Head],
        case_organs: Mapping[str, Collection[str]],
        scale_weights: Sequence[float],
    ) -> None:
        groups = channel_groups(heads)
        self._channel_groups, self._scale_weights = list(groups.values()), scale_weights
        members = [{organ.name for organ in scheme.organs_of(name)} if name else set() for name in groups]
        # By label and class: whether the label is that class's own.
        self._is_own = torch.zeros(len(scheme.organs) + 2, len(groups), dtype=torch.bool)
        for label, organ in enumerate(scheme.organs, 1):
            self._is_own[label] = torch.tensor([organ.name in names for names in members])
        # By label and class: whether the label lies in that class's region. Likewise by class and class.
        self._is_within = self._is_own.clone()
        self._regions = torch.eye(len(groups))
        labels = {organ.name: label for label, organ in enumerate(scheme.organs, 1)}
        hosts = lesion_hosts(scheme)
        for label, host in hosts.items():
            self._is_within[label] |= self._is_own[host]
            self._regions += self._is_own[host, :, None] & self._is_own[label]
        self._regions.clamp_(max=1)
        self._is_new = torch.tensor([heads[channels[0]].is_new for channels in self._channel_groups])
        # Of a cross-entropy over a new organ's own voxels, however few they are. For all classes, or for each.
        self.new_organ_weight = torch.tensor(0.0)
        self._allowed, self._is_annotated = {}, {}
        # No label ever says where these classes end, so only the earlier model can.
        self.unannotated = torch.tensor([bool(names) for names in members])
        for case, organs in case_organs.items():
            self._is_annotated[case] = torch.tensor([not names.isdisjoint(organs) for names in members])
            allowed = self._allowed[case] = self._is_own.clone()
            allowed[0] = torch.tensor([not (names and names <= set(organs)) for names in members])
            allowed[-1] = True
            self.unannotated &= allowed[0]
            for label, organ in enumerate(scheme.organs, 1):
                if organ.uncertain_of in labels:
                    allowed[label] = self._is_within[label] | self._is_own[labels[organ.uncertain_of]]
                elif label in hosts and organ.name not in organs:
                    allowed[hosts[label]] |= self._is_own[label]  # The host may include its lesion.
                    if organ.lesion_of in organs:  # Then what lies outside the host cannot be its lesion.
                        allowed[0] &= ~self._is_own[label]

    def for_batch(self, cases: Sequence[str], parent_logits: Tensor | None = None) -> Callable[..., Tensor]:
        """The loss of a network's outputs and the labels, each a list from the finest scale."""
        return partial(self._over_scales, cases, parent_logits)

    def _over_scales(
        self, cases: Sequence[str], parent_logits: Tensor | None, outputs: list[Tensor], targets: list[Tensor]
    ) -> Tensor:
        device, losses = outputs[0].device, []
        allowed = torch.stack([self._allowed[case] for case in cases]).to(device)
        is_annotated = torch.stack([self._is_annotated[case] for case in cases]).any(0).to(device)
        with torch.autocast(device.type, enabled=False):
            for scale, weight in enumerate(self._scale_weights):
                logits, labels = self._merged(outputs[scale]), targets[scale].flatten(1).long()
                is_allowed = allowed.transpose(1, 2).gather(2, labels[:, None].expand_as(logits))
                losses.append(weight * self._supervised(logits, labels, is_allowed, is_annotated))
                if scale == 0 and parent_logits is not None:
                    losses.append(self._distilled(logits, self._merged(parent_logits), is_allowed))
        return torch.stack(losses).sum()

    def _merged(self, output: Tensor) -> Tensor:
        """By case, class and voxel."""
        is_plain = output.shape[1] == len(self._channel_groups)
        return (output if is_plain else merged_logits(output, self._channel_groups)).float().flatten(2)

    def _supervised(self, logits: Tensor, labels: Tensor, is_allowed: Tensor, is_annotated: Tensor) -> Tensor:
        log_probabilities = logits.log_softmax(1)
        log_agreement = log_probabilities.masked_fill(~is_allowed, _RULED_OUT_LOGIT).logsumexp(1)
        cross_entropy = -log_agreement.sum() / (labels != len(self._is_own) - 1).sum().clamp(min=1)
        is_own = self._is_own.to(labels.device).T[:, labels]
        is_within, probabilities, may_be = is_own, log_probabilities.exp(), is_allowed
        if self._regions.sum() > len(self._regions):
            regions = self._regions.to(logits.device)
            is_within = self._is_within.to(labels.device).T[:, labels]
            probabilities, may_be = regions @ probabilities, regions @ is_allowed.float() > 0
        true_positives, labelled = (probabilities.transpose(0, 1) * is_within).sum((1, 2)), is_within.sum((1, 2))
        false_positives = probabilities.masked_fill(may_be, 0).sum((0, 2))
        dice = 2 * true_positives / (true_positives + false_positives + labelled + _SLIVER_SHARE * labels.numel())
        if self.new_organ_weight.any():
            missed = -(log_agreement * is_own).sum((1, 2)) / (is_own.sum((1, 2)) + _SLIVER_SHARE * labels.numel())
            weighted = self.new_organ_weight.to(logits.device) * missed
            cross_entropy = cross_entropy + weighted[self._is_new.to(logits.device)].mean()
        return cross_entropy - (dice * is_annotated).sum() / is_annotated.sum().clamp(min=1)

    def _distilled(self, logits: Tensor, parent_logits: Tensor, is_allowed: Tensor) -> Tensor:
        """Zero where the unannotated classes get the earlier model's share of what the label allows."""
        kept = self.unannotated.to(logits.device)

        def log_shares(values: Tensor) -> Tensor:
            shares = values.masked_fill(~is_allowed, _RULED_OUT_LOGIT).log_softmax(1)
            return torch.cat([shares[:, kept], shares[:, ~kept].logsumexp(1, keepdim=True)], 1)

        log_own, log_theirs = log_shares(logits), log_shares(parent_logits)
        divergence = (log_theirs.exp() * (log_theirs - log_own)).sum(1).mean()
        # Like Dice, this part weighs a small organ as much as a large one.
        own, theirs = log_own[:, :-1].exp(), log_theirs[:, :-1].exp()
        sizes = (own**2 + theirs**2).sum((0, 2)) + _SLIVER_SHARE * own[:, 0].numel()
        return divergence + (((own - theirs) ** 2).sum((0, 2)) / sizes).mean()
