-- Sends an empty message that only one listener hears. See ../bell.go.
--
-- args.channel
--
-- Reply: how many heard it on this node
return redis.call('PUBLISH', args.channel, '')
