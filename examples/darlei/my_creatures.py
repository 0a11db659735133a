"""A task, a reward term, a mutation and other parts of one's own, without decorators."""

import dataclasses

import jax.numpy as jnp

import darlei


class Fetch(darlei.Rules):
    """Walk to a place off to the side, and stay there."""

    def __init__(self, place=(0.0, 5.0)):
        self.place = place

    def target(self, creatures):
        return jnp.array(self.place)

    def reward_terms(self, body, before, after, action):
        distance = jnp.linalg.norm(after.head_position[..., :2] - self.target(after), axis=-1)
        return super().reward_terms(body, before, after, action) | {"arrived": 1.0 * (distance < 1)}


def steady_head(body, before, after, action, weight=0.1):
    """A cost for each radian a second that the head turns."""
    return -weight * jnp.linalg.norm(after.angular_velocity, axis=-1)


def lengthen(body, rng):
    """Makes one limb, and its twin, as long as can be. A draw that changes nothing is repeated."""
    genes = body.genes()
    gene = genes[rng.integers(len(genes))]
    return body.spliced(gene.address, dataclasses.replace(gene.limb, length=0.4))


def return_per_limb(episodes, body):
    """Favours bodies that do much with little."""
    return episodes.total_reward.mean() / body.num_limbs


def fastest_of_each_size(population, settings):
    """A niche for each number of limbs, in which nobody ages and speed decides."""
    niches = {}
    for one in population:
        niches.setdefault(one.genotype.num_limbs, {})[one.id] = one.speed
    return list(niches.values())


def has_no_strong_motor(body):
    return all(joint.gear <= 250 for gene in body.genes() for joint in gene.limb.joints)


def watts_a_kilogram(individual):
    return individual.power / individual.mass
