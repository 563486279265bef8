package broker

import "context"

// Try makes one attempt to connect and subscribe, and returns why it failed.
// The connection lasts until ctx ends or it is closed. Try sets OnUp and OnDown itself.
func Try(ctx context.Context, config Config, options Options) (*Conn, error) {
	outcome := make(chan error, 1)
	options.OnDown = func(err error) {
		select {
		case outcome <- err:
		default:
		}
	}
	options.OnUp = func() { options.OnDown(nil) }
	conn, err := Connect(ctx, config, options)
	if err != nil {
		return nil, err
	}
	select {
	case err = <-outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close(ctx) // only to end the attempts
		return nil, err
	}
	return conn, nil
}
