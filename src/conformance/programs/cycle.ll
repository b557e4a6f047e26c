@ping = global ptr @pong
@pong = external global ptr

declare i64 @count_odd(i64)

define i64 @count_even(i64 %left) {
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %more
done:
  ret i64 0
more:
  %next = sub i64 %left, 1
  %rest = call i64 @count_odd(i64 %next)
  %count = add i64 %rest, 1
  ret i64 %count
}

define i64 @check() {
  %there = load ptr, ptr @ping
  %back = load ptr, ptr %there
  %is_closed = icmp eq ptr %back, @ping
  %steps = select i1 %is_closed, i64 42, i64 0
  %count = call i64 @count_even(i64 %steps)
  ret i64 %count
}

; ---

@ping = external global ptr
@pong = global ptr @ping

declare i64 @count_even(i64)

define i64 @count_odd(i64 %left) {
  %next = sub i64 %left, 1
  %rest = call i64 @count_even(i64 %next)
  %count = add i64 %rest, 1
  ret i64 %count
}
