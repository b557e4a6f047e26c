@counter = weak global i64 0

declare void @count()

define weak i64 @replaced() {
  ret i64 1000
}

define i64 @check() {
  store i64 1, ptr @counter
  call void @count()
  %two = load i64, ptr @counter
  %forty = call i64 @replaced()
  %sum = add i64 %two, %forty
  ret i64 %sum
}

; ---

@counter = weak global i64 0

define i64 @replaced() {
  ret i64 40
}

define void @count() {
  atomicrmw add ptr @counter, i64 1 seq_cst
  ret void
}
