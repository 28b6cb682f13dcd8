"""Truths for a data set that is grounded as one graph: its examples taken one at a time, and finite differences."""

import numpy as np

STEP = 1e-6


def with_random_weights(model, data, rng):
    fitted = model.fit(data, method="likelihood", optimizer="sgd", epochs=0)
    return random_weights(fitted, rng)


def random_weights(model, rng):
    return model.with_params({name: rng.normal(0, 0.7, own.shape) for name, own in model.params.items()})


def check_against_single_examples(model, data, variables, batches=()):
    """For all the data, and for the loss also each of `batches`, which list examples by number."""
    losses = []
    for example, marginals in zip(data, model.predict(data, marginals=True, method="exact"), strict=True):
        labels = {name: example[name] for name in variables}
        inputs = {name: values for name, values in example.items() if name not in variables}
        beliefs = model.infer(inputs, method="enumerate")
        losses.append(beliefs.log_z - model.score(labels, inputs))
        for name in variables:
            np.testing.assert_allclose(np.ravel(marginals[name]), np.ravel(beliefs[name]), atol=1e-7)
    for batch in (range(len(data)), *batches):
        np.testing.assert_allclose(model.loss([data[i] for i in batch])[0], sum(losses[i] for i in batch), atol=1e-7)


def check_gradients(model, data, inputs, rng, **options):
    """Along one random direction, in which all the parameters and these inputs move."""
    gradients = model.loss(data, [*model.params, *inputs], **options)[1]
    of_params = {name: rng.normal(size=values.shape) for name, values in model.params.items()}
    of_inputs = [{name: rng.normal(size=np.shape(example[name])) for name in inputs} for example in data]

    def moved(arrays, directions, step):
        return {**arrays, **{name: arrays[name] + step * direction for name, direction in directions.items()}}

    def loss(step):
        examples = [moved(example, own, step) for example, own in zip(data, of_inputs, strict=True)]
        return model.with_params(moved(model.params, of_params, step)).loss(examples, **options)[0]

    slope = sum(np.vdot(gradients[name], direction) for name, direction in of_params.items())
    slope += sum(np.vdot(gradients[name][i], own[name]) for i, own in enumerate(of_inputs) for name in inputs)
    np.testing.assert_allclose(slope, (loss(STEP) - loss(-STEP)) / (2 * STEP), rtol=1e-5, atol=1e-5, equal_nan=False)
