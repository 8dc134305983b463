from evalnest.kernel._signal import Signal as Signal
