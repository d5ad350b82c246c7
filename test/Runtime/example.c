// The example of docs/c-api.md, which also shows that the header is plain C.

#include <ccl-c/Runtime.h>
#include <pthread.h>
#include <stdio.h>

static cclrt_world_id id;

static void *work(void *rank) {
  cclrt_config config = {.struct_size = sizeof config,
                         .backend = CCLRT_THREADS,
                         .id = &id,
                         .rank = *(int *)rank,
                         .size = 2};
  cclrt_context *context = NULL;
  float value = 1.5F;
  if (cclrt_context_create(&config, &context) ||
      cclrt_allreduce(context, &value, &value, 1, CCLRT_F32, CCLRT_SUM))
    fprintf(stderr, "%s\n", cclrt_error_message());
  else
    printf("sum %g\n", value);
  cclrt_context_destroy(context);
  return NULL;
}

int main(void) {
  int ranks[] = {0, 1};
  pthread_t second;
  cclrt_world_id_create(&id);
  pthread_create(&second, NULL, work, &ranks[1]);
  work(&ranks[0]);
  return pthread_join(second, NULL);
}
