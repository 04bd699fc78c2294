"""Optical flow, warping, shot detection and the aligned window."""
