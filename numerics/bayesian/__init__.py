"""The best possible student, its transitions, and the message passing that tries to reach it."""
