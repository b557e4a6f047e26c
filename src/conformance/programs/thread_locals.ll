@shared = external thread_local global i64
@own = internal thread_local global i64 0
@seen = internal global i64 0

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)

define internal i64 @sum() {
  %shared = load volatile i64, ptr @shared
  %own = load volatile i64, ptr @own
  %sum = add i64 %shared, %own
  ret i64 %sum
}

define internal i64 @visit(ptr %unused) {
  %initial = call i64 @sum()
  store i64 %initial, ptr @seen
  store i64 1000, ptr @shared
  store i64 1000, ptr @own
  ret i64 0
}

define i64 @check() {
  store i64 10, ptr @shared
  store i64 2, ptr @own
  %handle = alloca i64
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @visit, ptr null)
  %is_started = icmp eq i32 %error, 0
  br i1 %is_started, label %join, label %failed
join:
  %thread = load i64, ptr %handle
  call i32 @pthread_join(i64 %thread, ptr null)
  %theirs = load i64, ptr @seen
  %ours = call i64 @sum()
  %sum = add i64 %theirs, %ours
  ret i64 %sum
failed:
  ret i64 -1
}

; ---

@shared = thread_local global i64 30
