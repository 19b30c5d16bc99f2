"""Swing a pendulum up by model-predictive control, planning each step by cross-entropy."""

import numpy as np
import popem
from popem import methods, models

HORIZON, STEP, MAX_TORQUE = 25, 0.05, 2.0


def advance(angle, speed, torque):
    """The angle is 0 when upright."""
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * STEP, -8, 8)
    return angle + speed * STEP, speed


def costs(plans, angle, speed):
    total = 0
    for torque in plans.T:
        angle, speed = advance(angle, speed, torque)
        total += 4 * (1 - np.cos(angle)) + 0.05 * speed**2 + 0.001 * torque**2
    return total


space = popem.Reals(HORIZON, lower=-MAX_TORQUE, upper=MAX_TORQUE)
angle, speed, plan = np.pi, 0.0, np.zeros(HORIZON)
for step in range(120):
    result = popem.minimize(
        costs,
        space,
        args=(angle, speed),
        vectorized=True,
        method=methods.CrossEntropy(100),
        x0=models.Gaussian(mean=plan, std=1.0),
        max_generations=5,
        seed=step,
    )
    angle, speed = advance(angle, speed, result.x[0])
    # What is left of this plan starts the next.
    plan = np.append(result.model.mean[1:], 0)

print(f"after 6 s the pendulum is {np.degrees(np.arccos(np.cos(angle))):.1f} degrees from upright")
