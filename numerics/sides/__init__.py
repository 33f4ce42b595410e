"""The two maps that every prediction for one weight vector is made of.

The example side turns a student (R, q, x) into the conjugates (m, k, g), and knows the loss and the
labels. The weight side turns those back into a student, and knows the prior and the inputs. Both
are compiled from a `System` of `theory.macroscopic.closures`.
"""
