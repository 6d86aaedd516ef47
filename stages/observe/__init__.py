"""Stages that watch a turn and change nothing."""
