"""The ways to train a setup, each as its list of trainers."""

import numpy as np
import torch

from testbed.captures.errors import ConfigError, DataError
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.autoencoder.amplified import Amplifier, Probing, ThroughAmplifier
from testbed.models.autoencoder.autoencoder import weights_of
from testbed.models.autoencoder.differentiable import random_taps
from testbed.models.autoencoder.offline import ThroughChannel, WarmUp, losses_in_white_noise
from testbed.models.autoencoder.on_captures import GeneratedTraining, ReceiverTraining
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.autoencoder.reinforcement import PolicyGradient
from testbed.models.channels.fitting import CHANNEL_MODELS, ChannelFitting, new_channel_model
from testbed.models.trainer import Trainer

# In lengths of a short round.
_LONG_ROUND, _LAST_ROUND = 6, 2


def trainers_of(method: str, plan: TrainingPlan) -> list[Trainer]:
    """`method` is "captures", "rl", "sim" or a kind of channel model. Each ends with the receiver on captures."""
    learns_to_send = method != "captures" and bool(plan.model.transmitter_weights())
    stages: list[Trainer] = [WarmUp(plan)] if learns_to_send or plan.recipe.always_warms_up else []
    if uses_amplifier_twin(method, plan):
        return [*stages, *_through_amplifier(method, plan), ReceiverTraining(plan)]
    if plan.limit:
        stages.append(Probing(plan, "probing", is_first=True))
    if method == "rl":
        stages.append(PolicyGradient(plan))
    elif method == "sim":
        stages.append(ThroughChannel(plan, random_taps))
    elif method != "captures":
        channel = new_channel_model(method, plan.channel_model, plan.seed, plan.model.device)
        for suffix in ["", *(f"-{number + 1}" for number in range(1, plan.training.rounds))]:
            graphs, through = plan.training.cuda_graphs, ThroughChannel if learns_to_send else GeneratedTraining
            stages.append(ChannelFitting(channel, plan.seed, plan.model.modulator, f"channel{suffix}", graphs))
            stages.append(through(plan, channel, f"offline{suffix}"))
    if plan.limit and learns_to_send:
        stages.append(Probing(plan, "probing-last"))
    return [*stages, ReceiverTraining(plan)]


def uses_amplifier_twin(method: str, plan: TrainingPlan) -> bool:
    """A limit needs a channel model that gets the regrowth right, and so does a predistorter."""
    needs_it = plan.limit or hasattr(plan.model.shaper, "linearise")
    return method in ("twin", "sim") and bool(needs_it and plan.model.transmitter_weights())


def _through_amplifier(method: str, plan: TrainingPlan) -> list[Trainer]:
    """Short rounds raise the drive as the twin learns of higher peaks. Most steps come in the last but one."""
    steps, stages = plan.chosen("amplifier_steps"), list[Trainer]()
    if method == "sim":
        stages.append(ThroughAmplifier(plan, Amplifier(plan, AmplifierTwin.generic()), "offline", steps, 0.0))
        return stages + ([Probing(plan, "probing", is_first=True)] if plan.limit else [])
    amplifier, rounds = Amplifier(plan, AmplifierTwin()), plan.training.amplifier_rounds if plan.limit else 2
    shares = np.array([*[1] * rounds, _LONG_ROUND, _LAST_ROUND][-rounds:], float)
    shares /= shares.sum()
    for index, share in enumerate(shares):
        count, done = max(1, round(share * steps)), float(shares[:index].sum())
        stages.append(Probing(plan, f"probing-{index + 1}", amplifier, is_first=index == 0))
        stages.append(ThroughAmplifier(plan, amplifier, f"offline-{index + 1}", count, done))
    return stages + ([Probing(plan, "probing-last", amplifier, is_last=True)] if plan.limit else [])


def require_trainable(method: str, plan: TrainingPlan) -> None:
    """That the method has weights to move, and that a finite gradient reaches them."""
    model = plan.model
    if method == "captures" and not model.receiver_weights():
        raise ConfigError(
            "Captures train only a receiver, and this one has no weights. "
            'Set trained_by to "twin", "wgan" or "rl" to train the transmitter, or to None.'
        )
    if method != "captures" and not (
        model.transmitter_weights() or (method in CHANNEL_MODELS and model.receiver_weights())
    ):
        raise ConfigError(f'"{method}" trains a transmitter, and this one has no weights. Leave trained_by out.')
    if method == "rl" and len(weights_of(model.mapper)) < len(model.transmitter_weights()):
        raise ConfigError('"rl" trains a mapper, but not a shaper. Freeze the shaper, or set trained_by to "twin".')
    losses = losses_in_white_noise(plan, plan.objective(0))
    learning = {"receiver": model.receiver_weights()} | (
        {} if method in ("captures", "rl") else {"transmitter": model.transmitter_weights()}
    )
    for part, weights in learning.items():
        loss = getattr(losses, part).mean()
        found = (
            torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
            if weights and loss.requires_grad
            else []
        )
        gradients = [each for each in found if each is not None]
        if weights and not (gradients and all(each.isfinite().all() for each in gradients)):
            raise DataError(
                f"No finite gradient reaches the {part}'s weights. Look for detach(), NumPy or a function behind them, "
                "and for a root or a logarithm of 0; a frame's silence is exactly 0."
            )
