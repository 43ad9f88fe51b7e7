-- Lets a task be started again, since its call was not carried out.
--
-- args.id
-- args.attempt  the one that started it
--
-- Reply: 1
forgetCall(args.id, args.attempt)
return 1
